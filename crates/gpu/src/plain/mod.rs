//! What a ConvNeXt needs besides dense convolutions, on plain `[batch, height, width, channels]` values in f32.

mod column_sums;
mod depthwise;
mod elementwise;
mod layer_norm;
mod upsample;
