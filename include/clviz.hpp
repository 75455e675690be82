// clviz: see what an OpenCL program submits and what orders it.
// Define CL_HPP_* macros, or include your own <CL/opencl.hpp>, before this header.
#pragma once

#include "clviz/capture_cache.hpp"
#include "clviz/command_buffer.hpp"
#include "clviz/event.hpp"
#include "clviz/extensions.hpp"
#include "clviz/fusion.hpp"
#include "clviz/graph.hpp"
#include "clviz/intercept/enqueue.hpp"
#include "clviz/intercept/lookup.hpp"
#include "clviz/intercept/objects.hpp"
#include "clviz/kernel.hpp"
#include "clviz/names.hpp"
#include "clviz/output/report.hpp"
#include "clviz/output/trace.hpp"
#include "clviz/queue.hpp"
#include "clviz/scope.hpp"
#include "clviz/scoped_graph.hpp"
#include "clviz/vulkan.hpp"
