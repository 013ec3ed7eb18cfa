import iree.runtime as rt
import numpy as np
import pytest

from harness.backends.iree.buffers import Staging, staging_for, to_device, to_host


@pytest.mark.parametrize("name", ["cpu", "vulkan"])
def test_one_cached_staging_buffer_serves_every_result_that_fits(target, name):
    device = rt.get_device(target(name).device.driver)
    arrays = [np.arange(size, dtype=np.float32) + size for size in (5, 1000, 3, 1000)]
    results, buffers = [], []
    for array in arrays:
        results.append(to_host(device, to_device(device, array)))
        buffers.append(staging_for(device).buffer)
    assert all(map(np.array_equal, results, arrays))
    assert buffers[0] is not buffers[1] is buffers[2] is buffers[3]
    assert buffers[1].memory_type() & int(rt.MemoryType.HOST_CACHED)


def test_an_allocator_with_no_cached_memory_is_asked_again():
    real = rt.get_device("local-sync")

    class Uncached:
        allocator = property(lambda self: self)
        create_semaphore, queue_copy = real.create_semaphore, real.queue_copy

        def allocate_buffer(self, memory, usage, length):
            if memory & int(rt.MemoryType.HOST_CACHED):
                raise RuntimeError("no such heap")
            return real.allocator.allocate_buffer(memory, usage, length)

    assert Staging(Uncached()).read(to_device(real, np.uint8([1, 2])).get_buffer(), 2).tolist() == [1, 2]
