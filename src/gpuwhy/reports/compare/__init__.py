"""`gpuwhy compare`: what differs between two runs, and which difference explains their speeds."""
