# A dependency parser with relations and tags, over a frozen BERT, sized for two cores. It needs the extra
# transformers. With model.encoder=null it learns its own word vectors.
extends: encoder_crf
model:
  kind: dependency_crf
data:
  train: ${PCFG_DATA}/ud_en_ewt/en_ewt-ud-train.conllu
  dev: ${PCFG_DATA}/ud_en_ewt/en_ewt-ud-dev.conllu
  test: ${PCFG_DATA}/ud_en_ewt/en_ewt-ud-test.conllu
training:
  epochs: 6
  batch_size: 32
evaluation:
  protocol: klein2004
output: runs/encoder_dependencies
