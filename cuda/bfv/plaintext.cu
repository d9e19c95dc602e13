// BFV's maps between messages and residues. A thread takes one coefficient through every limb.
#include "cuda/elementwise.cuh"

namespace jax_he::cuda {

// Copies the operand into the result, unless XLA gave them one buffer.
static void copy_unless_in_place(const Update& update, Stream stream) {
  if (update.data != update.original)
    cudaMemcpyAsync(update.data, update.original, update.words * sizeof(u64),
                    cudaMemcpyDeviceToDevice, stream);
}

void run(const AddMessage& work, Stream stream) {
  copy_unless_in_place(work.ciphertext, stream);
  for_each({work, stream}, work.batch, 1, work.scalar ? 0 : work.log_degree,
           [=] __device__(i64 item, int, u32 place) {
             const PlainTable::Header& header = work.plain.header();
             const u64 remainder = message_remainder(work.message.at(item)[place], header);
             u64* x = work.ciphertext.data +
                      (item * work.size * work.plain.limbs << work.log_degree) + place;
             for (int j = 0; j < work.plain.limbs; ++j, x += 1 << work.log_degree) {
               const PlainTable::Row& row = work.plain.row(j);
               const u64 scaled = scaled_message(remainder, header.t.q, row);
               *x = work.subtract ? sub_mod(*x, scaled, row.limb.q)
                                  : add_mod(*x, scaled, row.limb.q);
             }
           });
}

void run(const LiftMessage& work, Stream stream) {
  for_each({work, stream}, work.batch, 1, work.log_degree,
           [=] __device__(i64 item, int, u32 place) {
             const u64 message = work.message.at(item)[place], t = work.plain.header().t.q;
             u64* out = work.out + (item * work.plain.limbs << work.log_degree) + place;
             for (int j = 0; j < work.plain.limbs; ++j, out += 1 << work.log_degree)
               *out = lift_message(message, t, work.plain.row(j).limb);
           });
}

void run(const RoundPhase& work, Stream stream) {
  for_each({work, stream}, work.batch, 1, work.log_degree,
           [=] __device__(i64 item, int, u32 place) {
             const Rounded rounded =
                 round_phase(work.phase.at(item) + place, 1 << work.log_degree, work.plain);
             const i64 index = (item << work.log_degree) + place;
             work.message[index] = rounded.message, work.distance[index] = rounded.distance;
           });
}

void run(const NoiseBits& work, Stream stream) {
  for_each({work, stream}, work.batch, 1, work.log_degree,
           [=] __device__(i64 item, int, u32 place) {
             work.out[(item << work.log_degree) + place] =
                 noise_bit_length(work.phase.at(item) + place, 1 << work.log_degree, work.plain);
           });
}

}  // namespace jax_he::cuda
