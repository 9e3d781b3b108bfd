"""Programs that use `@hydra.main`: recognising them, composing their config, and handing it over."""
