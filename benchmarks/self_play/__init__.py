"""Whether self-play with no config gets stronger, by judges that it has never played."""
