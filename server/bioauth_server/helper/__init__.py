"""An independent helper: without its summed masks, no sum can be decrypted."""
