"""What is simulated: spikes, tails and score laws."""
