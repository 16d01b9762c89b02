"""Speed and memory beside the peers. See docs/performance.md."""
