// Packing and unpacking.
#include "ffi/parse/common.h"

namespace jax_he {
namespace {

void parse_layout_and_fault(Call& call, PackingWork& work) {
  work.layout = call.operand({1 + kMaxChainLimbs, PackingWork::kColumns, 2});
  work.fault = static_cast<u32*>(call.next_result({1}));
}

}  // namespace

void parse(Call& call, Pack& work) {
  work.words = call.operand_axis(0, 1, 2);
  work.residues = call.operand_axis(0, 2, Pack::kMaxResidues);
  work.out = static_cast<u32*>(call.first_result({work.residues * work.words, 1}));
  work.in = call.operand({work.residues, work.words});
  parse_layout_and_fault(call, work);
}

void parse(Call& call, Unpack& work) {
  work.words = call.result_axis(1, 2);
  work.residues = call.result_axis(2, Unpack::kMaxResidues);
  work.out = static_cast<u32*>(call.first_result({work.residues, work.words}));
  work.in = call.operand({work.residues * work.words, 1});
  parse_layout_and_fault(call, work);
}

}  // namespace jax_he
