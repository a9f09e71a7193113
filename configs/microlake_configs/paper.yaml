# The two papers' recipes, as published.
particles:
  method: atunet
  input_px: 512
  # The paper gives no widths: these are 16, 32, 64, 128 and 256.
  depth: 4
  width: 16
  batch_size: 10
  epochs: 100
# The bainite paper's best model: a random forest on the grey histograms of 600 SLIC segments.
microstructure:
  method: forest
  segments: 600
  compactness: 0.1
  backbone: null
  # The whole grid on the paper's own split; a sample of it within each held-out fold.
  search_points: null
  fold_search_points: 16
