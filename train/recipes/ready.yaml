# What trains the ready model, on generated scenes alone. Settings were chosen on training frames of real data sets.
cold_start: true
max_steps: 1300
batch_size: 8
stages: [{size: 98, until_share: 0.7}, {size: 140, until_share: 0.9}, {size: 168}]

# A low rank keeps the adapter small. With no real photo to anchor on, the anchor is stricter than in `fast`.
lora_rank: 48
trained_layers: all
photo_anchor_weight: 80
photo_cls_emphasis: 8
target_smoothing: 0
distort_every: 4
cls_weight: 0.5
mean_weight: 4
queue: 512
lr: 8e-5

# Maps should learn what tells scenes apart, and not the look that all rendered photos share.
map_anchor_weight: 3
gap_weight: 40
gap_shrinkage: 0.4
