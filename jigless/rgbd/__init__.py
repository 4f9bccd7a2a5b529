"""The second pose model, for frames with depth: DenseTransformer's votes, and the poses that follow from them."""
