"""What every task's splits share: how they are held, sampled and summarised."""
