# yaml-language-server: $schema=../../schemas/cluster.schema.json
profile: hgx-h100
nodes: gpu001
