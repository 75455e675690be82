// What the reader knows of the value of an expression.
#pragma once

#include <string>

#include "clviz/source/linear.hpp"
#include "clviz/source/unit.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr std::size_t nowhere = ~std::size_t{0};

/// A built-in number type, or a vector of one.
struct NumberType {
  std::string scalar;  ///< Empty for any other type.
  std::int64_t scalar_size = 0;
  std::int64_t lanes = 1;

  static NumberType of(const Type& type) {
    // The smaller of their two possible sizes, so that no value is taken to fit that might not.
    if (is_among(type.base, " size_t uintptr_t ")) return {"uint", 0};
    if (is_among(type.base, " ptrdiff_t intptr_t ")) return {"int", 0};
    if (!Unit::is_number_type(type.base)) return {};
    const std::size_t digits = std::min(type.base.find_first_of("0123456789"), type.base.size());
    const std::string scalar = type.base.substr(0, digits);
    const std::int64_t size = is_among(scalar, " char uchar ")          ? 1
                              : is_among(scalar, " short ushort half ") ? 2
                              : is_among(scalar, " long ulong double ") ? 8
                                                                        : 4;
    return {scalar, size, digits == type.base.size() ? 1 : std::stoi(type.base.substr(digits))};
  }

  std::int64_t size() const { return scalar_size * (lanes == 3 ? 4 : lanes); }
  bool is_real() const { return is_among(scalar, " half float double "); }
  bool is_integer() const { return !scalar.empty() && !is_real() && lanes == 1; }
  bool is_unsigned() const { return !scalar.empty() && scalar[0] == 'u'; }
  std::string without_sign() const { return scalar.substr(is_unsigned() ? 1 : 0); }

  bool holds(const std::array<double, 2>& range) const {
    const double limit =
        std::min(std::ldexp(1.0, static_cast<int>(8 * (scalar_size != 0 ? scalar_size : 4)) - (is_unsigned() ? 0 : 1)),
                 Linear::largest);
    return is_integer() && range[0] >= (is_unsigned() ? 0 : -limit) && range[1] < limit;
  }
};

struct Value {
  Type type;
  /// An integer, exactly, or the offset in bytes of a pointer into an argument.
  MaybeLinear number = {};
  std::size_t argument = nowhere;  ///< The kernel argument that it points into, or is an element of.
  bool is_element = false;         ///< Not loaded yet. `number` is its offset.
  std::size_t variable = nowhere;  ///< Not loaded yet either.
  bool may_be_product = true;      ///< Whether a compiler could contract it with a later addition.
  /// What holds where it is true, and where it is false.
  std::array<std::optional<Bounds>, 2> implies = {};
};

}  // namespace detail
CLVIZ_END_NAMESPACE
