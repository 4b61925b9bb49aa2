data:
  _target_: lightning_classifier.Photos
  batch_size: 16
model:
  _target_: lightning_classifier.Classifier
trainer:
  _target_: lightning.Trainer
  max_epochs: 3
  enable_progress_bar: false
