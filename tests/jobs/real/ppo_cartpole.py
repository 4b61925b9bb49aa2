"""stable-baselines3's PPO on CartPole, on the device that its manual recommends for so small a policy."""

from stable_baselines3 import PPO

PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(6000)
