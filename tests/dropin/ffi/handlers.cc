// Handlers for the tests of jax.ffi, written against XLA's C++ header as a library's would be.
#include <atomic>
#include <sstream>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using In = ffi::Buffer<ffi::F32>;
using Out = ffi::ResultBuffer<ffi::F32>;

static std::string notes;
extern "C" const char* TakeNotes() {
  static std::string taken;
  taken.swap(notes);
  notes.clear();
  return taken.c_str();
}

// y = factor * x, in the order of memory. A negative number is an error.
static ffi::Error Scale(In x, Out y, float factor) {
  for (size_t i = 0; i < x.element_count(); ++i) {
    if (x.typed_data()[i] < 0) return ffi::Error(ffi::ErrorCode::kOutOfRange, "a negative element");
    y->typed_data()[i] = factor * x.typed_data()[i];
  }
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(scale, Scale, ffi::Ffi::Bind().Arg<In>().Ret<In>().Attr<float>("factor"));

// Notes each operand's dtype and shape. The bytes of each result count up.
static ffi::Error Describe(ffi::RemainingArgs args, ffi::RemainingRets rets) {
  for (size_t n = 0; n < args.size(); ++n) {
    auto x = *args.get<ffi::AnyBuffer>(n);
    notes += std::to_string(static_cast<int>(x.element_type()));
    for (auto size : x.dimensions()) notes += ":" + std::to_string(size);
    notes += " ";
  }
  for (size_t n = 0; n < rets.size(); ++n) {
    auto y = *rets.get<ffi::AnyBuffer>(n);
    for (size_t i = 0; i < y->size_bytes(); ++i) static_cast<char*>(y->untyped_data())[i] = i;
  }
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(describe, Describe, ffi::Ffi::Bind().RemainingArgs().RemainingRets());

static ffi::Error Read(ffi::Dictionary all) {
  std::ostringstream text;
  auto range = *all.get<ffi::Dictionary>("range");
  text << *all.get<bool>("flag") << " " << *all.get<int64_t>("count") << " " << *all.get<double>("rate") << " "
       << *all.get<uint16_t>("small") << " " << *all.get<std::string_view>("label") << " " << *range.get<int64_t>("low")
       << " " << *range.get<float>("high");
  auto sizes = *all.get<ffi::Span<const int32_t>>("sizes");
  for (auto size : sizes) text << " " << size;
  notes += text.str();
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(read_attributes, Read, ffi::Ffi::Bind().Attrs());

static ffi::Error Increment(In x, Out y) {
  if (x.typed_data() != y->typed_data()) return ffi::Error::InvalidArgument("not aliased");
  for (size_t i = 0; i < x.element_count(); ++i) x.typed_data()[i] += 1;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(increment, Increment, ffi::Ffi::Bind().Arg<In>().Ret<In>());

static ffi::Future Later(ffi::ThreadPool pool, In x, Out y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  pool.Schedule([=] {
    std::thread([=, promise = promise]() mutable {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      ffi::Error error = Scale(x, y, 2);
      error.success() ? promise.SetAvailable() : promise.SetError(error);
    }).detach();
  });
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(later, Later, ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<In>().Ret<In>());

static ffi::Error OnStream(void*, Out) { return ffi::Error::Success(); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(on_stream, OnStream, ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>().Ret<In>());

struct Counter {
  static ffi::TypeId id;
  explicit Counter(float next) : next(next) {}
  ~Counter() { notes += "freed "; }
  float next;
};
ffi::TypeId Counter::id = {};
static auto counter_info = ffi::MakeTypeInfo<Counter>();
extern "C" void* CounterId() { return &Counter::id; }
extern "C" void* CounterInfo() { return &counter_info; }

static ffi::ErrorOr<std::unique_ptr<Counter>> Start(float first) { return std::make_unique<Counter>(first); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(start, Start, ffi::Ffi::BindInstantiate().Attr<float>("first"));

static ffi::Error Count(Counter* counter, Out y) {
  *y->typed_data() = counter->next++;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count, ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<In>());

extern "C" XLA_FFI_Error* from_the_future(XLA_FFI_CallFrame* frame) {
  reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata->api_version.major_version = 7;
  return nullptr;
}

extern "C" void untyped_sum(float* out, const float** in) { *out = *in[0] + *in[1]; }

extern "C" void untyped_pair(float** out, const float** in, const char* text, size_t length, void* status) {
  *out[0] = *in[0] + length;
  *out[1] = text[0];
}
