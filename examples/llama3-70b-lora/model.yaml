# yaml-language-server: $schema=../../schemas/model.schema.json
# Fine-tuning on one server: LoRA adapters on frozen weights, with packed documents.
model: llama3-70b
training:
  seq_len: 4096
  global_batch: 32
  document_len: 1024  # the sum of the documents' squared lengths over the sum of their lengths
  lora: {rank: 32}    # on attention's and the MLP's projections, unless `targets` says otherwise
launch:               # only Megatron-Bridge trains LoRA, so --out also writes train_bridge.py
  bridge:
    hf_model: meta-llama/Llama-3.1-70B
    overrides: [optimizer.lr=1e-4, train.train_iters=2000]
