"""A run's model in your own training loop, with a DataLoader."""

import torch
from torch.utils.data import DataLoader

import polytoken as pt


def collate(rows):
    samples, values = zip(*rows, strict=True)
    return pt.pack(samples), torch.tensor(values)


def main(workers=2):
    smiles = [f"{'C' * length}O" for length in range(1, 17)]
    run = pt.fit({"smiles": smiles}, inputs={"smiles": "molecule"}, objective="masked", steps=2, quiet=True)
    # `run.tokenize` reads an input as the model was trained to. A new model takes `pt.tokenize`.
    rows = [(run.tokenize(text), len(text) / 10) for text in smiles]
    loader = DataLoader(rows, batch_size=8, shuffle=True, collate_fn=collate, num_workers=workers)

    model = run.model.train()
    head = torch.nn.Linear(model.config.backbone.width, 1, device=model.device)
    optimizer, losses = torch.optim.AdamW([*model.parameters(), *head.parameters()], 1e-3), []
    for _ in range(15):
        for batch, values in loader:
            loss = torch.nn.functional.mse_loss(head(model(batch).pooled)[:, 0], values.to(model.device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main()
