"""What the fabric models need of the application: the engines, the loop's controller and training."""
