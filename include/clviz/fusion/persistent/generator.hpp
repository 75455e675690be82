// Writes a persistent kernel and its table of stages.
//
// Each kernel is in the source once. It is called from a few variants, in which what their stages agree on is a
// constant, and the rest comes from the stage's row. So a deeper network has a longer table and the same source.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/fusion/persistent/run.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Generator {
 public:
  static constexpr const char* name = "clviz_persistent";

  std::string source;
  std::vector<cl_uint> table;
  /// The kernel takes the table, the number of stages, and then these. Some are null.
  std::vector<cl_mem> buffers;

  explicit Generator(const Run& run) : run_(run), functions_(run.shape().branches_around_barriers) {
    number_buffers();
    rows_.resize(run.placements.size());
    // By name, so that runs that start at different points of a network have one source.
    std::map<std::string, std::map<const Function*, Members>> kernels;
    for (const Placement& one : run.placements) kernels[one.stage->name()][one.stage->kernel].push_back(&one);
    for (const auto& named : kernels) {
      for (const auto& kernel : named.second) add_kernel(kernel.second);
    }
    std::size_t row_words = 0;
    for (const auto& row : rows_) row_words = std::max(row_words, row.size());
    table.resize(counter_words);
    // The last stage fetches one more.
    rows_.emplace_back();
    for (const auto& row : rows_) {
      table.insert(table.end(), row.begin(), row.end());
      table.resize(table.size() + row_words - row.size());
    }
    write_source(row_words);
  }

 private:
  using Members = std::vector<const Placement*>;
  using Words = std::vector<cl_uint>;

  static constexpr std::size_t max_variants = 8;  // For each kernel.

  /// Those that are written come first, since the others are `const`. Their counts are rounded up to share sources.
  void number_buffers() {
    std::array<std::vector<cl_mem>, 2> lists;
    for (const Placement& one : run_.placements) {
      for (const Stage::Argument& argument : one.stage->arguments) {
        if (argument.buffer != nullptr && numbers_.emplace(argument.buffer, 0).second)
          lists[run_.is_written(*argument.memory) ? 0 : 1].push_back(argument.buffer);
      }
    }
    const std::size_t most = run_.shape().max_buffers;
    written_ = std::min((lists[0].size() + 7) / 8 * 8, most - lists[1].size());
    buffers = lists[0];
    buffers.resize(written_);
    buffers.insert(buffers.end(), lists[1].begin(), lists[1].end());
    buffers.resize(std::min((buffers.size() + 15) / 16 * 16, most));
    for (std::size_t at = 0; at < buffers.size(); ++at) numbers_[buffers[at]] = static_cast<cl_uint>(at + 1);
    numbers_[nullptr] = 0;
  }

  /// Whether `restrict` holds whatever the other stages do, and cannot lead to a load from a stale cache.
  bool is_unaliased(const Stage& stage, std::size_t index) const {
    const MemoryInfo* own = stage.arguments[index].memory;
    if (own == nullptr) return stage.arguments[index].as == Stage::Passed::null;
    const auto shares = [&](const Stage::Argument& one) {
      return one.memory != nullptr && storage_of(*one.memory) == storage_of(*own);
    };
    return !run_.is_written(*own) || (stage.reading.access(index) == Access::write &&
                                      !Statements(*stage.program->unit).has_global_fence(stage.reading) &&
                                      std::count_if(stage.arguments.begin(), stage.arguments.end(), shares) == 1);
  }

  /// What is worth a variant: the ranges, the integers, and which buffers are null.
  static Words signature_of(const Placement& placement) {
    const Stage& stage = *placement.stage;
    Words words{stage.grid.dimensions, static_cast<cl_uint>(placement.slots)};
    for (const Bounds* bounds : {&placement.size, &placement.groups, &stage.grid.offset}) {
      for (const std::int64_t value : *bounds) words.push_back(static_cast<cl_uint>(value));
    }
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      words.push_back(stage.arguments[index].as == Stage::Passed::null ? 1 : 0);
      if (may_fold(stage, index)) words.push_back(static_cast<cl_uint>(stage.lane_bits(index, 0)));
    }
    return words;
  }

  /// Real numbers are never constants, so that the arithmetic stays as it is in a direct launch.
  static bool may_fold(const Stage& stage, std::size_t index) {
    return stage.arguments[index].as == Stage::Passed::constant &&
           NumberType::of(stage.kernel->parameters[index].type).is_integer();
  }

  void add_kernel(const Members& members) {
    const Stage& first = *members[0]->stage;
    // Oclgrind cannot run what an inlined `restrict` becomes.
    std::vector<bool> unaliased(first.arguments.size(), run_.shape().has_device_barrier);
    std::map<Words, Members> variants;
    for (const Placement* one : members) {
      variants[signature_of(*one)].push_back(one);
      for (std::size_t index = 0; index < unaliased.size(); ++index)
        unaliased[index] = unaliased[index] && is_unaliased(*one->stage, index);
    }
    functions_.add(first, preamble_.prefix_of(*first.program), unaliased);
    if (variants.size() > max_variants) return add_variant(members);
    for (const auto& variant : variants) add_variant(variant.second);
  }

  Words& row_of(const Placement* one) { return rows_[static_cast<std::size_t>(one - run_.placements.data())]; }

  /// An expression for a number that each member has.
  template <class Of>
  std::string word(const Members& members, Of of, bool may_be_constant = true) {
    const auto first = static_cast<cl_uint>(of(*members[0]));
    const auto is_same = [&](const Placement* one) { return static_cast<cl_uint>(of(*one)) == first; };
    if (may_be_constant && std::all_of(members.begin(), members.end(), is_same)) return fmt::format("{}u", first);
    for (const Placement* one : members) row_of(one).push_back(static_cast<cl_uint>(of(*one)));
    return fmt::format("row[{}]", row_of(members[0]).size() - 1);
  }

  template <class Of>
  std::string triple(const Members& members, Of of) {
    std::array<std::string, 3> axes;
    for (std::size_t axis = 0; axis < 3; ++axis)
      axes[axis] = word(members, [&](const Placement& one) { return of(one)[axis]; });
    return fmt::format("(uint3)({}, {}, {})", axes[0], axes[1], axes[2]);
  }

  std::string number(const Members& members, std::size_t index) {
    const Stage& first = *members[0]->stage;
    const bool folds =
        std::all_of(members.begin(), members.end(), [&](const Placement* one) { return may_fold(*one->stage, index); });
    return number_from_bits(first.kernel->parameters[index].type, [&](std::int64_t lane, bool is_wide) {
      const auto half = [&](unsigned shift) {
        return word(
            members, [&](const Placement& one) { return one.stage->lane_bits(index, lane) >> shift; }, folds);
      };
      const std::string low = half(0);
      return is_wide ? fmt::format("upsample({}, {})", half(32), low) : low;
    });
  }

  /// `fields` gets what the argument needs in local memory, which is reached through `own`.
  std::string argument(const Members& members, std::size_t index, const std::string& own, std::string& fields) {
    const Stage& first = *members[0]->stage;
    const Type& type = first.kernel->parameters[index].type;
    if (type.pointers == 0) return number(members, index);
    if (type.space == Type::Space::local) {
      std::size_t bytes = 1;
      for (const Placement* one : members) bytes = std::max(bytes, one->stage->values()[index].size());
      fields += fmt::format("uchar a{}[{}] __attribute__((aligned(128))); ", index, bytes);
      return fmt::format("(local void*){}a{}", own, index);
    }
    const auto number_of = [&](const Placement& one) { return numbers_.at(one.stage->arguments[index].buffer); };
    const auto is_null = [&](const Placement* one) { return number_of(*one) == 0; };
    if (std::all_of(members.begin(), members.end(), is_null)) return "0";
    return fmt::format("(global void*)clviz_buffers[{}]", word(members, number_of, false));
  }

  void add_variant(const Members& members) {
    const cl_uint variant = variants_++;
    const Stage& first = *members[0]->stage;
    const std::string prefix = preamble_.prefix_of(*first.program);
    const Rewriter rewriter{*first.program, prefix, prefix, ""};
    std::int64_t most_slots = 1;
    for (const Placement* one : members) {
      row_of(one) = {variant, static_cast<cl_uint>(one->first_chunk), static_cast<cl_uint>(one->phase_chunks)};
      most_slots = std::max(most_slots, one->slots);
    }
    const std::string own = fmt::format("clviz_local.v{}[min(slot, {}u)].", variant, most_slots - 1);
    std::string arguments, fields;
    for (std::size_t index = 0; index < first.arguments.size(); ++index)
      (arguments += ", ") += argument(members, index, own, fields);
    for (const LocalVariable& variable : local_variables(rewriter.unit(), first.reading)) {
      Edits unqualified;
      for (std::size_t at = variable.type.first; at < variable.type.last; ++at) {
        if (is_among(rewriter.unit()[at].text, " local __local ")) unqualified.instead[at] = "";
      }
      fields += fmt::format("{}l{} {}; ", rewriter.text(variable.type, unqualified), variable.name,
                            rewriter.text(variable.rest));
      arguments += fmt::format(", &{}l{}", own, variable.name);
    }
    if (!fields.empty()) local_memory_ += fmt::format("    struct {{ {}}} v{}[{}];\n", fields, variant, most_slots);

    // One after the other, since each may add to the rows.
    const std::string size = triple(members, [](const Placement& one) { return one.size; });
    const std::string groups = triple(members, [](const Placement& one) { return one.groups; });
    const std::string offset = triple(members, [](const Placement& one) { return one.stage->grid.offset; });
    const std::string dimensions = word(members, [](const Placement& one) { return one.stage->grid.dimensions; });
    const std::string slots = word(members, [](const Placement& one) { return one.slots; });
    const bool is_masked = Statements(rewriter.unit()).synchronizes(*first.kernel);
    const bool is_case = run_.shape().branches_around_barriers;
    const std::string chunks =
        fmt::format(R"({{
      const uint3 size = {}, groups = {};
      const uint items = size.x * size.y * size.z, total = groups.x * groups.y * groups.z, slots = {};
      for (uint start = first_chunk * slots; {}start < total; start += clviz_count * slots) {{
        const uint slot = clviz_thread / items;
        const bool sleeps = slot >= slots || start + slot >= total;
        const clviz_item me = {{clviz_split(clviz_thread % items, size), size, clviz_split(start + slot, groups), groups, {}, {}}};
        {}{}{}(me{}{});
        {}
      }}
    }})",
                    size, groups, slots, is_case ? "" : fmt::format("clviz_barrier(), row[0] == {} && ", variant),
                    offset, dimensions, is_masked ? "" : "if (!sleeps) ", prefix, first.name(),
                    is_masked ? ", &clviz_votes, -(int)sleeps" : "", arguments,
                    is_case && !fields.empty() ? "if (start + clviz_count * slots < total) clviz_barrier();" : "");
    cases_ += is_case ? fmt::format("case {}: {} break;\n    ", variant, chunks) : chunks;
  }

  void write_source(std::size_t row_words) {
    const bool is_many = run_.groups > 1;
    std::string parameters, stores;
    for (std::size_t at = 1; at <= buffers.size(); ++at) {
      parameters += fmt::format(", global {}uchar* b{}", at > written_ ? "const " : "", at);
      stores += fmt::format("    clviz_buffers[{0}] = b{0};\n", at);
    }
    std::string loop = main_loop_source;
    const std::string_view hole = "CLVIZ_STAGE";
    loop.replace(loop.find(hole), hole.size(),
                 run_.shape().branches_around_barriers ? "switch (row[0]) {\n    " + cases_ + "}" : cases_);
    source = fmt::format(R"({}#define CLVIZ_INLINE {}
#define CLVIZ_MANY {:d}
#define CLVIZ_GROUP {}
#define CLVIZ_ROW {}
#define CLVIZ_COUNTERS {}
#define CLVIZ_MAX_POLLS {}u
{}{}
{}#pragma OPENCL FP_CONTRACT DEFAULT
kernel __attribute__((reqd_work_group_size(CLVIZ_GROUP, 1, 1)))
void {}(global uint* clviz_table, uint clviz_stages{}) {{
  local union {{
    uint unused;
{}  }} clviz_local;
  global const uchar* local clviz_buffers[{}];
  if (get_local_id(0) == CLVIZ_GROUP - 1) {{
    clviz_buffers[0] = 0;
{}  }}{}}}
)",
                         preamble_.text(), run_.placements[0].stage->program->inline_words(), is_many, run_.group_size,
                         row_words, counter_words, run_.shape().max_polls, work_item_source,
                         is_many ? nvidia_source : one_group_source, functions_.text(), name, parameters, local_memory_,
                         buffers.size() + 1, stores, loop);
  }

  const Run& run_;
  std::map<cl_mem, cl_uint> numbers_;
  std::size_t written_ = 0;
  std::vector<Words> rows_;
  cl_uint variants_ = 0;
  Preamble preamble_;
  Functions functions_;
  std::string local_memory_, cases_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
