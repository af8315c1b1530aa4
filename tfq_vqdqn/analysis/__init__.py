"""What a circuit can express, how it entangles, and how large its gradients are."""
