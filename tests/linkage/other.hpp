#pragma once

/// Enqueues a marker through the C API.
extern "C" __attribute__((visibility("default"))) void enqueue_elsewhere(void* queue);
