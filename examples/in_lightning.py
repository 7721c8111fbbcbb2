"""A run's model in Lightning: pip install lightning."""

import lightning
import torch
from own_loop import collate
from torch.utils.data import DataLoader

import polytoken as pt


class Regressor(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model, self.head = model.train(), torch.nn.Linear(model.config.backbone.width, 1)
        self.losses = []

    def training_step(self, rows):
        batch, values = rows
        loss = torch.nn.functional.mse_loss(self.head(self.model(batch).pooled)[:, 0], values)
        self.log("loss", loss, batch_size=len(batch))
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


def main():
    smiles = [f"{'C' * length}O" for length in range(1, 17)]
    run = pt.fit({"smiles": smiles}, inputs={"smiles": "molecule"}, objective="masked", steps=2, quiet=True)
    rows = [(run.tokenize(text), len(text) / 10) for text in smiles]
    module = Regressor(run.model)
    trainer = lightning.Trainer(max_epochs=15, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(module, DataLoader(rows, batch_size=8, shuffle=True, collate_fn=collate))
    return module.losses


if __name__ == "__main__":
    main()
