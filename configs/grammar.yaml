# Inside-outside EM on the rules of your own grammar file:
#   pcfg train grammar model.file=my.pcfg data.train=sentences.txt
# It starts from the file's weights, or evenly where there are none, and adds no rule.
model:
  kind: grammar
  file: null
  noise: 0.0  # With training.restarts, breaks the symmetry of an even start.
optimizer:
  kind: em
data:
  train: null
  dev: null
  test: null
training:
  epochs: 100
  tolerance: 1.0e-6
output: runs/grammar
seed: 0
device: cpu
