//! The GPU kernels' numbers on a wgpu device, which may be a software one.

use crate::support::*;
use crate::{deep_supervision, layers, losses};
use surefoot::burn::tensor::Device;
use surefoot::config::Size;
use surefoot::nn::{Arithmetic, Engine};

/// Plain arithmetic, the tensor cores' division of work, and Burn's own layers.
fn on_wgpu() -> Vec<Engine> {
    let device = Device::wgpu(Default::default());
    let fused =
        [Arithmetic::F32, Arithmetic::EmulatedCores].map(|arithmetic| Engine::fused_gpu(device.clone(), arithmetic));
    fused.into_iter().chain([Engine::portable(device)]).collect()
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn every_gpu_layer_matches_the_cpus() {
    // Between them: each number of channel groups, padding in every direction, and cubes that take several runs.
    let cases = [
        (1, [5, 7], [1, 2, 1, 1]),
        (3, [9, 37], [3, 17, 64, 5]),
        (2, [6, 16], [18, 32, 40, 33]),
        (2, [130, 260], [1, 2, 3, 1]),
    ];
    for (case, (batch, [height, width], channels)) in cases.into_iter().enumerate() {
        let expected = layers::all_layers(&engines()[1], 0, batch, Size { height, width }, channels);
        // Emulated tensor cores are slow to compile. The simulated card runs the real ones in every variant.
        for (nth, engine) in on_wgpu()[..if case == 0 { 2 } else { 1 }].iter().enumerate() {
            let found = layers::all_layers(engine, 0, batch, Size { height, width }, channels);
            for (result, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert_close(found, expected, 2e-3, &format!("{channels:?}, engine {nth}, result {result}"));
            }
        }
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn residual_layers_and_group_norm_on_the_gpu_match_the_cpus() {
    for (nth, batch, [height, width], channels) in
        [(0, 2, [21, 38], [3, 10, 9]), (0, 1, [24, 27], [1, 18, 21]), (1, 2, [17, 25], [3, 16, 16])]
    {
        let [found, expected] = [&on_wgpu()[nth], &engines()[1]]
            .map(|engine| layers::residual_layers(engine, 0, batch, Size { height, width }, channels));
        for (result, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_close(found, expected, 2e-3, &format!("{channels:?}, result {result}"));
        }
    }
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn the_gpus_loss_guard_and_optimiser_match_pytorch() {
    losses::compare_with_pytorch(&on_wgpu()[..1]);
    layers::compare_parts_with_the_whole(&on_wgpu()[0]);
    layers::train_as_pytorch_did(on_wgpu());
    layers::disturb(on_wgpu().into_iter().take(1).collect());
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn deep_supervision_on_the_gpu_matches_the_cpus() {
    deep_supervision::compare(&engines()[1], &on_wgpu()[..1]);
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn the_sweep_runs_on_wgpu() {
    let results = Workplace::empty()
        .json("bench --device wgpu --batch-sizes 1,3 --sizes 16 --seconds 0 --set model.widths=[4,8]");
    assert!(
        number(&results["rows"][1]["images_per_second"]) > 0.0 && number(&results["rows"][1]["peak_bytes"]) > 0.0,
        "{results}"
    );
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn losses_on_wgpu_match_the_cpus() {
    let place = Workplace::with_discs(5, 15, 13);
    let words = "train --config small.toml --set train.epochs=3 --set train.learning_rate=0.003 --set model.num_classes=2 --set train.precision=f32";
    let [on_cpu, on_wgpu] = ["cpu", "wgpu"].map(|device| {
        place.run(&format!("{words} --device {device} --out {device}")).exits(0, &["parameters, f32\n"]);
        Vec::from_iter(place.metrics(device).iter().map(|row| number(&row["loss"]) as f32))
    });
    println!("cpu {on_cpu:?}, wgpu {on_wgpu:?}");
    assert_close(&on_wgpu, &on_cpu, 1e-3, "losses");
    assert_eq!(place.metrics("wgpu")[0]["device"], "wgpu:0");
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn a_convnexts_gradients_on_the_gpu_match_the_cpus() {
    crate::convnext::compare_gradients(&on_wgpu()[0], &engines()[1]);
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn stock_and_fused_layers_train_together_on_the_gpu() {
    crate::custom_models::compare_mixed(&[engines().remove(0), on_wgpu().remove(0)]);
}

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn the_3d_unet_on_the_gpu_matches_the_cpus() {
    crate::volumes::compare_steps(&engines()[1], &on_wgpu()[..1]);
}
