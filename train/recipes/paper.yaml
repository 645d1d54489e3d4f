# Kabra et al., "A Mixed Diet Makes DINO An Omnivorous Vision Encoder", CVPR 2026.
max_steps: 20000
batch_size: 512
stages: [{size: 224}]

refiner_share: 0
group_by_source: false
cold_start: true
frozen_share: 0.6667
trained_layers: all

max_views: null
random_crop: false
smallest_crop: 1
flip: false
warp: 0
night: 0
smallest_window: 1
whole_maps: 0
holes: 0
map_gamma: 0
brightness: 0.1
saturation: 0.2
hue: 0.03
contrast: 0.2
plain_first_pass: false
natural_colors: true
mixup: 0.5

map_target: itself
photo_anchor_weight: 10
map_anchor_weight: 10
photo_cls_emphasis: 1
target_smoothing: 0
distort_every: null
cls_weight: 1
patch_weight: 1
mean_weight: 0
gap_weight: 0
patches: 64
patch_negatives: null
queue: 0
temperature: 0.07
patch_temperature_factor: 1
learn_temperature: true

lr: 1e-4
betas: [0.9, 0.999]
weight_decay: 0.01
warmup_steps: 0
linear_decay: false
