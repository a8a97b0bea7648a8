"""What both servers need to speak HTTP. Nothing here imports torch."""
