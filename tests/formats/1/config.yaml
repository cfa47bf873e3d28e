format: 1
seed_everything: 0
patience: null
trainer:
  max_epochs: 3
model:
  encoder:
    class_path: grand
    init_args:
      variant: l
      time: 4.0
      hidden: 4
      heads: 1
      attention_dim: null
      dropout: 0.2
      input_dropout: 0.2
      norm: null
      solver:
        class_path: series
        init_args:
          tolerance: 0.0001
      gradient: direct
      max_evaluations: 5000
      score: dot
      normalizer: softmax
      normalize: rows
      self_loops: true
      learn_rate: true
      source: true
      detach_source: false
      augment: 0
      pagerank_neighbors: null
      pagerank_teleport: 0.15
      min_attention: null
      keep_edges: null
      select_time: false
  task:
    class_path: node
    init_args:
      kind: null
      split: auto
      split_index: null
      fractions: null
      train_per_class: null
      val_per_class: null
      split_seed: 0
      class_weights: null
      inductive: false
  lr: 0.01
  weight_decay: 0.0
  optimizer: adam
  optimizer_args: null
  scheduler: null
  scheduler_args: null
  monitor: null
data:
  dataset:
    class_path: synthetic
    init_args:
      kind: block
      nodes: 60
      degree: 10.0
      features: 4
      classes: 3
      homophily: 0.7
      signal: 1.5
      exponent: 2.5
      seed: 0
  sampler: null
  add_reverse_edges: false
  num_workers: 1
  seed: null
