//! Fill-reducing orderings and supernode trees.
