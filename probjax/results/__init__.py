"""What every method that gives draws shares: `Posterior`, diagnostics, PSIS and export."""
