kernel void other(global int* a, global int* b, global int* c) { c[0] = a[0] + b[0]; }

kernel void k(global int* unused, global int* out, int v) { out[0] = v; }
