// Usage: record_bare LOOP COUNT. The loops without clviz: the baseline, and the program to run under a layer.
#include "record_loops.hpp"

int main(int count, char** words) { return count == 3 ? bench::measure(words[1], std::stoul(words[2]), {}) : 2; }
