// Gives torch a device cuda:0 in host memory. Its operators are the CPU's, under CUDA's rules.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <map>
#include <set>

using at::Tensor;
static const c10::Device kGpu(c10::kCUDA, 0), kHost(c10::kCPU);
static void (*report)(const char* kind, const char* name, int64_t bytes);

extern "C" {
int64_t rehearsal_capacity = int64_t(1) << 36, rehearsal_allocated = 0;
void rehearsal_connect(decltype(report) to) { report = to; }
}

// The GPU's memory, or pinned host memory. New memory holds rubbish, as it does there.
template <bool gpu>
struct Memory final : c10::Allocator {
  static inline auto& lock = *new std::mutex;
  static inline auto& blocks = *new std::map<const char*, size_t>;

  c10::DataPtr allocate(size_t size) override {
    std::lock_guard held(lock);
    TORCH_CHECK_WITH(OutOfMemoryError, !gpu || rehearsal_allocated + int64_t(size) <= rehearsal_capacity, "CUDA out of memory");
    char* data = size ? static_cast<char*>(memset(aligned_alloc(512, (size + 511) / 512 * 512), 0x5b, size)) : nullptr;
    if (data) blocks[data] = size, rehearsal_allocated += gpu * size;
    return {data, data, release, gpu ? kGpu : kHost};
  }
  static void release(void* data) {
    std::lock_guard held(lock);
    rehearsal_allocated -= gpu * blocks.extract(static_cast<char*>(data)).mapped();
    free(data);
  }
  static bool holds(const void* data) {
    std::lock_guard held(lock);
    auto after = blocks.upper_bound(static_cast<const char*>(data));
    return after != blocks.begin() && (--after, data < after->first + after->second);
  }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
};
static Memory<true> gpu_memory;
static Memory<false> pinned_memory;

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return kGpu; }
  c10::Device exchangeDevice(c10::Device) const override { return kGpu; }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

namespace at {
struct CUDAHooks final : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isPinnedPtr(const void* data) const override { return pinned_memory.holds(data); }
  Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

// The same memory as a CPU tensor. Growing it moves it.
static Tensor on_host(const Tensor& tensor) {
  if (!tensor.is_cuda()) return tensor;
  c10::Storage storage({}, tensor.storage().nbytes(), {tensor.storage().mutable_data(), kHost}, c10::GetCPUAllocator(), true);
  Tensor alias = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return alias;
}

static Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> type, std::optional<at::Layout>, std::optional<at::Device>,
                    std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &gpu_memory, c10::DispatchKeySet(c10::DispatchKey::CUDA), c10::dtype_or_default(type), format);
}

static Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> type,
                            std::optional<at::Layout> = {}, std::optional<at::Device> = {}, std::optional<bool> = {}) {
  return at::detail::empty_strided_generic(size, stride, &gpu_memory, c10::DispatchKeySet(c10::DispatchKey::CUDA), c10::dtype_or_default(type));
}

static const Tensor& resize(const Tensor& self, at::IntArrayRef size, std::optional<at::MemoryFormat> = {}) {
  if (self.sizes() == size) return self;
  const c10::Storage& storage = self.storage();
  if (size_t bytes = (self.storage_offset() + c10::multiply_integers(size)) * self.itemsize(); bytes > storage.nbytes()) {
    c10::DataPtr larger = gpu_memory.allocate(bytes);
    if (storage.nbytes()) memcpy(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  return self;
}

static Tensor& set_storage(Tensor& self, c10::Storage storage, int64_t offset, at::IntArrayRef size, at::IntArrayRef stride) {
  TORCH_CHECK((offset + c10::multiply_integers(size)) * self.itemsize() <= storage.nbytes(), "set_ beyond the storage");
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(size, stride, offset);
  return self;
}

static Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  const char* kind = to.is_cuda() == from.is_cuda() ? "operator" : to.is_cuda() ? "upload" : "download";
  if (to.numel()) report(kind, "copy_", to.nbytes());
  if (to.numel() && to.is_cuda() != from.is_cuda() && !(non_blocking && pinned_memory.holds((to.is_cuda() ? from : to).data_ptr())))
    report("synchronisation", kind, 0);
  on_host(to).copy_(on_host(from));
  return to;
}

static void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // These read a size or a value back.
  static const std::set<std::string> waiting = {"_local_scalar_dense", "nonzero", "bincount", "masked_select", "equal", "_unique",
                                                "_unique2", "unique_dim", "unique_consecutive", "repeat_interleave"};
  static const std::set<std::string> products = {"mm", "addmm", "bmm", "baddbmm", "addmv", "dot"};
  const auto& schema = op.schema();
  const std::string name = schema.name().substr(schema.name().find("::") + 2);
  const bool indexing = name == "index" || name == "_index_put_impl_";
  TORCH_CHECK_NOT_IMPLEMENTED(schema.name().starts_with("aten::") && name.find("mkldnn") == std::string::npos, schema.name(), " has no CUDA kernel");
  report("operator", name.c_str(), 0);
  if (waiting.count(name)) report("synchronisation", name.c_str(), 0);

  std::vector<std::pair<Tensor, Tensor>> given;  // each tensor on the GPU, and its alias
  auto lower = [&](const Tensor& tensor, bool index) {
    if (!tensor.defined()) return tensor;
    TORCH_CHECK(tensor.is_cuda() || !tensor.dim() || index, "Expected all tensors to be on the same device in ", name);
    TORCH_CHECK_NOT_IMPLEMENTED(!products.count(name) || tensor.is_floating_point(), name, " takes no integers on CUDA");
    if (index && name != "index" && (!tensor.is_cuda() || tensor.scalar_type() == at::kBool)) report("synchronisation", name.c_str(), 0);
    if (!tensor.is_cuda()) return tensor;
    for (auto& [own, alias] : given)
      if (own.is_same(tensor)) return alias;
    return given.emplace_back(tensor, on_host(tensor)).second;
  };
  for (auto value = stack->end() - schema.arguments().size(); value != stack->end(); ++value) {
    if (value->isTensor()) {
      *value = lower(value->toTensor(), false);
    } else if (value->isDevice()) {
      *value = kHost;
    } else if (value->isList()) {
      auto list = value->toList().copy();
      for (size_t i = 0; i < list.size(); ++i)
        if (list.get(i).isTensor()) list.set(i, lower(list.get(i).toTensor(), indexing));
      *value = list;
    }
  }
  op.callBoxed(stack);

  for (auto& [own, alias] : given)  // an output that the operator resized
    if (alias.sizes() != own.sizes() || alias.storage().data() != own.storage().data()) on_host(resize(own, alias.sizes())).copy_(alias.clone());
  for (auto value = stack->end() - schema.returns().size(); value != stack->end(); ++value) {
    if (!value->isTensor() || !value->toTensor().defined()) continue;
    const Tensor result = value->toTensor();
    auto known = std::find_if(given.begin(), given.end(), [&](auto& pair) { return pair.second.is_same(result); });
    *value = known != given.end() ? known->first : empty_strided(result.sizes(), result.strides(), result.scalar_type());
    if (known == given.end()) on_host(value->toTensor()).copy_(result);
  }
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("copy_", copy);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, CUDA, library) { library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_host>()); }
