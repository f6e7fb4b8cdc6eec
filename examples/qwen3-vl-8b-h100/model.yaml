# yaml-language-server: $schema=../../schemas/model.schema.json
# A vision model. Its encoder runs on the first pipeline stage.
model: qwen3-vl-8b
training:
  seq_len: 4096       # the images' tokens are among these
  global_batch: 256
  vision:             # without this, the plan is for the text model alone
    images: 4         # in each sequence
    patches: 1024     # in each image; four patches become one token
    frozen: false
launch:               # only Megatron-Bridge trains a vision encoder, so --out also writes train_bridge.py
  bridge: {recipe: qwen3_vl_8b_sft_config}
