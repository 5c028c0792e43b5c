"""The network of Chen et al. (2021), https://arxiv.org/abs/2106.01345. It depends on torch alone."""

import torch as th
from torch import nn
from torch.nn import functional as F

ALL_TOKENS, STATE_TOKENS = slice(None), slice(1, None, 3)


class CausalBlock(nn.Module):
    """
    A pre-norm transformer block in which a token attends to itself and to earlier tokens only.

    :param embed_dim: Width of a token
    :param n_heads: Number of attention heads
    :param dropout: Dropout on both residual branches
    :param outputs: The tokens to compute an output for
    """

    def __init__(self, embed_dim: int, n_heads: int, dropout: float, outputs: slice):
        super().__init__()
        self.n_heads, self.outputs = n_heads, outputs
        self.attention_in = nn.Sequential(nn.LayerNorm(embed_dim), nn.Linear(embed_dim, 3 * embed_dim))
        self.attention_out = nn.Sequential(nn.Linear(embed_dim, embed_dim), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(embed_dim),
            nn.Linear(embed_dim, 4 * embed_dim),
            nn.GELU(),
            nn.Linear(4 * embed_dim, embed_dim),
            nn.Dropout(dropout),
        )

    def forward(self, tokens: th.Tensor) -> th.Tensor:
        # Each is (batch, head, token, embed_dim / n_heads)
        query, key, value = self.attention_in(tokens).unflatten(-1, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        tokens = tokens[:, self.outputs] + self.attention_out(attended.transpose(1, 2)[:, self.outputs].flatten(2))
        return tokens + self.mlp(tokens)


class DecisionTransformerModel(nn.Module):
    """
    Reads the tokens (return-to-go, state, action) of consecutive steps, and predicts each action from its state's token.

    Attention is causal, so a short window is padded on the right, with anything, and needs no mask.

    :param state_dim: Size of a state vector
    :param action_dim: Size of an action vector, as read and as predicted (one-hot and logits for discrete actions)
    :param max_timesteps: Number of timestep embeddings. Later steps share the last one.
    :param embed_dim: Width of a token
    :param n_layers: Number of transformer blocks
    :param n_heads: Number of attention heads
    :param dropout: Dropout on the embeddings and the residual branches
    """

    def __init__(
        self, state_dim: int, action_dim: int, max_timesteps: int, embed_dim: int, n_layers: int, n_heads: int, dropout: float
    ):
        super().__init__()
        if n_layers < 1:
            raise ValueError(f"n_layers must be at least 1, got {n_layers}")
        if embed_dim % n_heads:
            raise ValueError(f"embed_dim must be a multiple of n_heads, got {embed_dim} and {n_heads}")
        self.embed_return = nn.Linear(1, embed_dim)
        self.embed_state = nn.Linear(state_dim, embed_dim)
        self.embed_action = nn.Linear(action_dim, embed_dim)
        self.embed_timestep = nn.Embedding(max_timesteps, embed_dim)
        # Small, so that a timestep which the data hardly covers adds no noise
        nn.init.normal_(self.embed_timestep.weight, std=0.02)
        self.transformer = nn.Sequential(
            nn.LayerNorm(embed_dim),
            nn.Dropout(dropout),
            *(CausalBlock(embed_dim, n_heads, dropout, ALL_TOKENS) for _ in range(n_layers - 1)),
            CausalBlock(embed_dim, n_heads, dropout, STATE_TOKENS),
        )
        self.action_head = nn.Sequential(nn.LayerNorm(embed_dim), nn.Linear(embed_dim, action_dim))

    def forward(self, returns_to_go: th.Tensor, states: th.Tensor, actions: th.Tensor, timesteps: th.Tensor) -> th.Tensor:
        """
        :param returns_to_go: Shape (batch, steps), of about unit scale
        :param states: Shape (batch, steps, state_dim)
        :param actions: Shape (batch, steps, action_dim)
        :param timesteps: Integer positions in the episode, shape (batch, steps)
        :return: Shape (batch, steps, action_dim). Step t depends on the returns and states up to t, and the actions before t.
        """
        time = self.embed_timestep(timesteps.clamp(max=self.embed_timestep.num_embeddings - 1))
        triples = th.stack(
            [self.embed_return(returns_to_go.unsqueeze(-1)), self.embed_state(states), self.embed_action(actions)], dim=2
        )
        tokens = (triples + time.unsqueeze(2)).flatten(1, 2)
        return self.action_head(self.transformer(tokens))
