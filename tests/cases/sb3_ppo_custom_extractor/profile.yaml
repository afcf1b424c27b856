source:
  checkpoint: model.zip
  factory: extractor.py:GatedExtractor
