# yaml-language-server: $schema=../../schemas/model.schema.json
# A hybrid: each of its 52 layers is Mamba-2, attention or experts.
model: nemotron-3-nano-30b-a3b
training:
  seq_len: 8192
  global_batch: 512
