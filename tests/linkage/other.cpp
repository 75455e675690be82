// Another source file, library or plug-in of the program, which may or may not include clviz itself.
#include "other.hpp"

#ifdef OTHER_HAS_CLVIZ
#include <clviz.hpp>
#else
#include <CL/opencl.hpp>
#endif

void enqueue_elsewhere(void* queue) {
  cl::Event event;
  cl::CommandQueue(static_cast<cl_command_queue>(queue), true).enqueueMarkerWithWaitList(nullptr, &event);
  event.getInfo<CL_EVENT_COMMAND_TYPE>();  // CLHPP takes this function's address, which is delicate for the linker.
}
