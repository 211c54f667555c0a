"""For those who come from tf.data's own snapshots: its files, and its older arguments."""
