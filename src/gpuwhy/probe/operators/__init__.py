"""What the GPU computes, learnt from a few steps."""
