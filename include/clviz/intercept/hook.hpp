// How the cl* definitions are declared. Every source file that includes clviz has them and the linker keeps one.
// `used` emits them for callers elsewhere. `protected` exports them even under hidden visibility, and makes a plug-in
// call its own rather than the loader's.
#pragma once

#if defined(__ELF__) && !defined(CLVIZ_NO_INTERCEPT)
#define CLVIZ_INTERCEPTS
#define CLVIZ_HOOK extern "C" inline __attribute__((used, noinline, visibility("protected")))
#endif
