# The settings that make_portfolio.py scores, and the kinds of problem for which each is meant.

- problems: [nodes]
  settings:
    grand-far:
      encoder: grand
      options: {time: 16.0, heads: 2, input_dropout: 0.7, dropout: 0.3, normalizer: squareplus, normalize: columns,
                learn_rate: true, source: true, detach_source: true}
      lr: 0.01
      weight_decay: 0.03
    grand-decayed:
      encoder: grand
      options: {time: 8.0, heads: 2, input_dropout: 0.6, dropout: 0.6, learn_rate: true, source: true, detach_source: true}
      lr: 0.005
      weight_decay: 0.1
    grand-columns:
      encoder: grand
      options: {time: 10.0, heads: 2, input_dropout: 0.6, dropout: 0.5, normalizer: squareplus, normalize: columns,
                learn_rate: true, source: true, detach_source: true}
      lr: 0.01
      weight_decay: 0.06
    grand-light:
      encoder: grand
      options: {time: 12.0, heads: 1, input_dropout: 0.5, dropout: 0.2, score: cosine, normalizer: squareplus,
                normalize: columns, learn_rate: true, source: true, detach_source: true}
      lr: 0.01
      weight_decay: 0.001
    grand-near:
      encoder: grand
      options: {time: 2.0, heads: 2, input_dropout: 0.3, dropout: 0.5, norm: layer, learn_rate: true, source: true}
      lr: 0.01
      weight_decay: 0.0005
    gcn-plain: {encoder: gcn, options: {input_dropout: 0.6, activate_last: false}, lr: 0.01, weight_decay: 0.005}
    gcn-normalized:
      {encoder: gcn, options: {input_dropout: 0.8, activate_last: false}, lr: 0.01, weight_decay: 0.0005, transforms: [normalize]}
    gcn-weightless: {encoder: gcn, options: {layers: 8, weightless: true, input_dropout: 0.6}, lr: 0.01, weight_decay: 0.02}
    gcn-residual:
      {encoder: gcn, options: {layers: 3, residual: true, norm: layer, input_dropout: 0.3}, lr: 0.005, weight_decay: 0.0005}
    gcn-ego: {encoder: gcn, options: {ego: true, jumping_knowledge: max, input_dropout: 0.3}, lr: 0.01, weight_decay: 0.002}
    gat-residual:
      {encoder: gat, options: {layers: 3, residual: true, norm: layer, input_dropout: 0.2}, lr: 0.005, weight_decay: 0.0005}
    sage-1: {encoder: sage, options: {layers: 1, input_dropout: 0.2}, lr: 0.01, weight_decay: 0.005}
    mlp-decayed: {encoder: mlp, options: {layers: 1, input_dropout: 0.2}, lr: 0.01, weight_decay: 0.01}
    sage-labels:
      {encoder: sage, options: {layers: 3, residual: true, norm: layer, input_dropout: 0.3}, lr: 0.005, weight_decay: 0.0005,
       task: {label_hops: 2}}
    sage-wide:
      {encoder: sage, options: {hidden: 128, layers: 4, residual: true, norm: layer, input_dropout: 0.3}, lr: 0.003,
       weight_decay: 0.0005}
    sage-10: {encoder: sage, options: {layers: 10, residual: true, norm: batch, dropout: 0.2}, lr: 0.01, weight_decay: 0.0}
    sage-16: {encoder: sage, options: {hidden: 32, layers: 16, residual: true, norm: batch, dropout: 0.05}, lr: 0.02, weight_decay: 0.0}
    gcn-ego-batch:
      {encoder: gcn, options: {layers: 3, ego: true, norm: batch, jumping_knowledge: max, input_dropout: 0.3}, lr: 0.01,
       weight_decay: 0.001}
    mlp-columns:
      {encoder: mlp, options: {layers: 1, input_dropout: 0.3}, lr: 0.003, weight_decay: 0.001,
       transforms: [degree, neighbor_aggregates, piecewise_linear]}
    mlp-bins: {encoder: mlp, options: {dropout: 0.3}, lr: 0.003, weight_decay: 0.0001, transforms: [degree, piecewise_linear]}
    mlp-aggregates:
      {encoder: mlp, options: {layers: 2, norm: batch, dropout: 0.3}, lr: 0.005, weight_decay: 0.0001,
       transforms: [neighbor_aggregates, piecewise_linear]}

- problems: [nodes, timed nodes]
  settings:
    sage-2: {encoder: sage, options: {residual: true, input_dropout: 0.3}, lr: 0.01, weight_decay: 0.002}
    sage-3: {encoder: sage, options: {layers: 3, residual: true, norm: layer, input_dropout: 0.2}, lr: 0.005, weight_decay: 0.0005}
    sage-5: {encoder: sage, options: {layers: 5, residual: true, norm: layer, dropout: 0.3}, lr: 0.005, weight_decay: 0.0}
    sage-batch: {encoder: sage, options: {layers: 4, residual: true, norm: batch, dropout: 0.3}, lr: 0.01, weight_decay: 0.0001}
    sage-bins:
      {encoder: sage, options: {residual: true, norm: batch, dropout: 0.3}, lr: 0.005, weight_decay: 0.0001,
       transforms: [piecewise_linear]}

- problems: [timed nodes, events]
  settings:
    tgat-1: {encoder: tgat, options: {layers: 1, dropout: 0.1}, lr: 0.002, weight_decay: 0.0}
    mlp-1: {encoder: mlp, options: {layers: 1, dropout: 0.3}, lr: 0.003, weight_decay: 0.0}
    sage-recent: {encoder: sage, options: {layers: 1, dropout: 0.3}, lr: 0.003, weight_decay: 0.0}

- problems: [featureless nodes]
  settings:
    gcn-no-loops:
      {encoder: gcn, options: {self_loops: false, activate_last: false, input_dropout: 0.9, dropout: 0.2}, lr: 0.05, weight_decay: 0.0}
    gcn-dropped: {encoder: gcn, options: {activate_last: false, input_dropout: 0.7}, lr: 0.02, weight_decay: 0.0}
    gcn-labels:
      {encoder: gcn, options: {self_loops: false, activate_last: false, input_dropout: 0.9, dropout: 0.2}, lr: 0.05,
       weight_decay: 0.0, task: {label_hops: 2}}

- problems: [typed nodes]
  settings:
    rgcn-blocks: {encoder: rgcn, options: {blocks: 8, input_dropout: 0.7}, lr: 0.01, weight_decay: 0.0005}
    rgcn-bases: {encoder: rgcn, options: {bases: 8, input_dropout: 0.5}, lr: 0.01, weight_decay: 0.005}
    rgcn-normed: {encoder: rgcn, options: {layers: 3, norm: layer, residual: true, input_dropout: 0.5}, lr: 0.005, weight_decay: 0.002}
    gcn-typed: {encoder: gcn, options: {input_dropout: 0.6, activate_last: false}, lr: 0.01, weight_decay: 0.005}
    gcn-typed-deep: {encoder: gcn, options: {layers: 4, weightless: true, input_dropout: 0.5}, lr: 0.01, weight_decay: 0.01}

- problems: [links]
  settings:
    gcn-links: {encoder: gcn, options: {input_dropout: 0.5, dropout: 0.0, activate_last: false}, lr: 0.005, weight_decay: 0.0}
    light-links: {encoder: gcn, options: {layers: 3, weightless: true, input_dropout: 0.6, dropout: 0.2}, lr: 0.005, weight_decay: 0.0}
    light-links-wide:
      {encoder: gcn, options: {hidden: 256, layers: 4, weightless: true, input_dropout: 0.7, dropout: 0.4}, lr: 0.003,
       weight_decay: 0.0, task: {loss: bpr}}
    common-neighbors:
      {encoder: gcn, options: {hidden: 128, weightless: true, input_dropout: 0.7, dropout: 0.4}, lr: 0.005, weight_decay: 0.0,
       task: {scorer: common_neighbors}}
    sage-links: {encoder: sage, options: {input_dropout: 0.5, dropout: 0.2, activate_last: false}, lr: 0.005, weight_decay: 0.0}

- problems: [recommendation]
  settings:
    lightgcn: {encoder: gcn, options: {weightless: true, self_loops: false, dropout: 0.0}, lr: 0.01, weight_decay: 0.0}
    lightgcn-dropout: {encoder: gcn, options: {weightless: true, self_loops: false, dropout: 0.5}, lr: 0.02, weight_decay: 0.0}
    lightgcn-fast: {encoder: gcn, options: {weightless: true, self_loops: false, dropout: 0.4}, lr: 0.05, weight_decay: 0.0}
    lightgcn-bpr:
      {encoder: gcn, options: {weightless: true, self_loops: false, dropout: 0.0}, lr: 0.03, weight_decay: 0.0,
       task: {loss: bpr, scorer: {class_path: dot, init_args: {project: false}}}}
    lightgcn-softmax:
      {encoder: gcn, options: {weightless: true, self_loops: false, dropout: 0.3}, lr: 0.05, weight_decay: 0.0,
       task: {loss: softmax, num_negatives: 8, scorer: {class_path: dot, init_args: {project: false}}}}
    lightgcn-decayed:
      {encoder: gcn, options: {hidden: 128, weightless: true, self_loops: false, dropout: 0.0}, lr: 0.05, weight_decay: 0.000002,
       task: {loss: softmax, num_negatives: 8, scorer: {class_path: dot, init_args: {project: false}}}}

- problems: [relations]
  settings:
    rgcn-1: {encoder: rgcn, options: {layers: 1, bases: 8, dropout: 0.2, activate_last: false, residual: true}, lr: 0.01, weight_decay: 0.0}
    rgcn-softmax:
      {encoder: rgcn, options: {hidden: 128, layers: 1, bases: 8, dropout: 0.4, activate_last: false, residual: true}, lr: 0.01,
       weight_decay: 0.0, task: {loss: softmax, num_negatives: 32, scorer: {class_path: distmult, init_args: {project: false}}}}
    embeddings-softmax:
      {encoder: mlp, options: {hidden: 128, layers: 1, dropout: 0.2, activate_last: false}, lr: 0.01, weight_decay: 0.0,
       task: {loss: softmax, num_negatives: 32}}

- problems: [graphs]
  settings:
    gin-3: {encoder: gin, options: {layers: 3, dropout: 0.1, norm: batch, residual: true}, lr: 0.002, weight_decay: 0.0}
    gin-layer-norm: {encoder: gin, options: {layers: 3, dropout: 0.0, norm: layer, residual: true}, lr: 0.002, weight_decay: 0.0}
    gin-virtual:
      {encoder: gin, options: {layers: 3, dropout: 0.1, norm: batch, residual: true, virtual_node: true}, lr: 0.002, weight_decay: 0.0}
    gin-sum:
      {encoder: gin, options: {layers: 3, dropout: 0.1, norm: batch, residual: true}, lr: 0.002, weight_decay: 0.0, task: {readout: sum}}
    gin-virtual-layer-norm:
      {encoder: gin, options: {layers: 3, dropout: 0.0, norm: layer, residual: true, virtual_node: true}, lr: 0.002, weight_decay: 0.0}
    gin-sum-layer-norm:
      {encoder: gin, options: {layers: 3, dropout: 0.0, norm: layer, residual: true}, lr: 0.002, weight_decay: 0.0, task: {readout: sum}}
    gin-max:
      {encoder: gin, options: {hidden: 32, dropout: 0.2, norm: batch, jumping_knowledge: cat}, lr: 0.005, weight_decay: 0.0,
       task: {readout: max}}
    mpnn-3: {encoder: mpnn, options: {layers: 3, aggregation: sum, dropout: 0.1, residual: true}, lr: 0.002, weight_decay: 0.0}
    mpnn-sum:
      {encoder: mpnn, options: {layers: 3, aggregation: sum, dropout: 0.1, residual: true}, lr: 0.002, weight_decay: 0.0,
       task: {readout: sum}}
    gat-sum:
      {encoder: gat, options: {layers: 2, dropout: 0.1, residual: true, jumping_knowledge: cat}, lr: 0.003, weight_decay: 0.0,
       task: {readout: sum}}

- problems: [contrastive]
  settings:
    light-contrastive: {encoder: gcn, options: {layers: 5, weightless: true, dropout: 0.0}, lr: 0.001, weight_decay: 0.0}
    light-contrastive-dropout:
      {encoder: gcn, options: {layers: 4, weightless: true, dropout: 0.2, input_dropout: 0.5}, lr: 0.002, weight_decay: 0.0001}
    light-contrastive-wide: {encoder: gcn, options: {hidden: 256, layers: 5, weightless: true, dropout: 0.0}, lr: 0.001, weight_decay: 0.0}
    gcn-contrastive: {encoder: gcn, options: {input_dropout: 0.5, dropout: 0.0, activate_last: false}, lr: 0.001, weight_decay: 0.0}

- problems: [masked]
  settings:
    gcn-masked: {encoder: gcn, options: {input_dropout: 0.5, dropout: 0.2, norm: batch, activation: elu}, lr: 0.005, weight_decay: 0.00005}
    light-masked: {encoder: gcn, options: {layers: 5, weightless: true, dropout: 0.2}, lr: 0.005, weight_decay: 0.0}
