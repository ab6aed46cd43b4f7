"""The names of `torch.cuda` and `torch.backends.cuda` that have no meaning here, and why."""

_NAMES_BY_REASON = {
    "it belongs to CUDA graphs; torch.compile makes one launch of a function": """
        CUDAGraph graph graphs graph_pool_handle make_graphed_callables graph_annotations export_dot export_graph_data
    """,
    "it belongs to CUDA's runtime or to one of NVIDIA's libraries, which PJRT hides": """
        CudaError DeferredCudaCallError check_error cudaStatus cudart current_blas_handle current_solver_handle
        ExternalStream get_stream_from_external GreenContext green_contexts gds tunable
        cuBLASModule cuFFTPlanCache cuFFTPlanCacheAttrContextProp cuFFTPlanCacheManager cufft_plan_cache
        blas_workspace_size cublas_workspace_size cublaslt_workspace_size
        preferred_blas_library preferred_linalg_library preferred_rocm_fa_library
    """,
    "it asks about one of CUDA's kernels; scaled_dot_product_attention chooses the device's own": """
        can_use_cudnn_attention can_use_efficient_attention can_use_flash_attention
    """,
    "it is for compiling CUDA's source code": "get_gencode_flags jiterator",
    "the plugin allocates the memory, and neither lists its blocks nor gives their addresses; see memory_summary": """
        CUDAPluggableAllocator MemPool use_mem_pool change_current_allocator
        memory_snapshot _snapshot _dump_snapshot _record_memory_history
        caching_allocator_alloc caching_allocator_delete caching_allocator_disabled caching_allocator_enable
    """,
    "pinned memory is ordinary memory here, with no cache to report on": """
        host_memory_stats host_memory_stats_as_nested_dict
        reset_accumulated_host_memory_stats reset_peak_host_memory_stats
    """,
    "it reads a GPU's sensors, and PJRT has no such call": "clock_rate memory_usage power_draw temperature utilization",
    "it controls NVIDIA's profilers; use torch.profiler": "profiler",
    'a process has one chip; use torch.distributed with the backend "tpu_dist"': "comm nccl",
    "the device has no sparse tensors": "sparse",
    "PyTorch is removing typed storages; use Tensor.untyped_storage()": """
        BFloat16Storage BoolStorage ByteStorage CharStorage ComplexDoubleStorage ComplexFloatStorage DoubleStorage
        FloatStorage HalfStorage IntStorage LongStorage ShortStorage
    """,
}
REASONS = {name: reason for reason, names in _NAMES_BY_REASON.items() for name in names.split()}


def missing(module: str, name: str) -> AttributeError:
    """An `AttributeError`, so that code which asks with `hasattr` takes its other path."""
    reason = REASONS.get(name)
    return AttributeError(
        f"there is no {module}.{name}: {reason}" if reason else f"module {module!r} has no attribute {name!r}"
    )
