"""The learner, which every algorithm on a Keras model shares, and each algorithm's loss."""
