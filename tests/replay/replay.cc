// Runs the custom calls that compare.py sends to standard input, and writes back their results.
//
// A call is its target's name, its attributes, its operands' shapes and data, its results' shapes,
// whether the first result is the first operand, and how many results are wanted. Numbers are
// 64-bit, and names and lists start with their length.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "cpu/run.h"
#include "ffi/parse.h"

namespace jax_he {
namespace {

[[noreturn]] void stop(const std::string& reason) {
  std::fprintf(stderr, "replay: %s\n", reason.c_str());
  std::exit(1);
}

void read_bytes(void* to, size_t count) {
  if (count && std::fread(to, count, 1, stdin) != 1) stop("the input ends inside a call");
}

i64 read_number() {
  i64 number;
  read_bytes(&number, sizeof number);
  return number;
}

template <class List>
List read_list() {
  List list(read_number(), 0);
  read_bytes(list.data(), list.size() * sizeof list[0]);
  return list;
}

// Each has an allocation of exactly its size, so that the address sanitizer sees any overrun.
struct Buffers {
  std::vector<std::vector<u32>> words;
  std::vector<std::vector<i64>> shapes;
  std::vector<XLA_FFI_Buffer> buffers;
  std::vector<void*> pointers;

  explicit Buffers(bool with_data) : words(read_number()), shapes(size()), buffers(size()) {
    for (i64 i = 0; i < size(); ++i) {
      shapes[i] = read_list<std::vector<i64>>();
      i64 count = 1;
      for (i64 axis : shapes[i]) count *= axis;
      words[i].assign(count, 0xa5a5a5a5);
      if (with_data) read_bytes(words[i].data(), count * sizeof(u32));
      buffers[i].dtype = XLA_FFI_DataType_U32, buffers[i].data = words[i].data();
      buffers[i].rank = shapes[i].size(), buffers[i].dims = shapes[i].data();
      pointers.push_back(&buffers[i]);
    }
  }

  i64 size() const { return words.size(); }
};

// XLA looks attributes up by bisection, so they come sorted by name.
struct Attributes {
  struct Entry {
    std::string name = read_list<std::string>();
    i64 value = read_number();
    XLA_FFI_ByteSpan span{name.data(), name.size()};
    XLA_FFI_Scalar scalar{XLA_FFI_DataType_S64, &value};
  };

  std::list<Entry> entries;
  std::vector<XLA_FFI_ByteSpan*> names;
  std::vector<void*> values;

  Attributes() : entries(read_number()) {
    for (Entry& entry : entries) names.push_back(&entry.span), values.push_back(&entry.scalar);
  }
};

// The last worker starts first and so does all the work, in the last slot of the scratch memory.
struct LastWorker final : cpu::Workers {
  int count() const override { return 4; }
  void run(int workers, Task task, void* context) const override {
    for (int worker = workers - 1; worker >= 0; --worker) task(context, worker);
  }
};

template <class Operation>
void handle(Call call) {
  Operation work{};
  work.avoid = call.attribute("avoid", 0xffff);
  parse(call, work);
  if (!call.error().empty()) stop(call.error());
  work.batch = call.batch();
  cpu::run(work, LastWorker());
}

void replay_call() {
#define JAX_HE_HANDLER(Operation, name) {#name, handle<Operation>},
  static const std::map<std::string, void (*)(Call)> handlers{JAX_HE_OPERATIONS(JAX_HE_HANDLER)};
  const auto handler = handlers.at(read_list<std::string>());
  Attributes attributes;
  Buffers operands(/*with_data=*/true), results(/*with_data=*/false);
  if (read_number()) results.buffers[0].data = operands.buffers[0].data;

  std::vector operand_types(operands.size(), XLA_FFI_ArgType_BUFFER);
  std::vector result_types(results.size(), XLA_FFI_RetType_BUFFER);
  std::vector attribute_types(attributes.names.size(), XLA_FFI_AttrType_SCALAR);
  XLA_FFI_Args args{};
  args.size = operands.size(), args.types = operand_types.data();
  args.args = operands.pointers.data();
  XLA_FFI_Rets rets{};
  rets.size = results.size(), rets.types = result_types.data(), rets.rets = results.pointers.data();
  XLA_FFI_Attrs attrs{};
  attrs.size = attributes.names.size(), attrs.types = attribute_types.data();
  attrs.names = attributes.names.data(), attrs.attrs = attributes.values.data();
  handler({ffi::RemainingArgs(&args, 0), ffi::RemainingRets(&rets, 0), ffi::Dictionary(&attrs)});

  for (i64 i = 0, wanted = read_number(); i < wanted; ++i)
    std::fwrite(results.buffers[i].data, sizeof(u32), results.words[i].size(), stdout);
  std::fflush(stdout);
}

}  // namespace
}  // namespace jax_he

int main() {
  while (std::ungetc(std::getchar(), stdin) != EOF) jax_he::replay_call();
}
