//! The portable layers' numbers on a wgpu device, which may be a software one.

use crate::support::*;

#[test]
#[ignore = "needs a Vulkan or Metal adapter"]
fn losses_on_wgpu_match_the_cpus() {
    let place = Workplace::with_discs(5, 15, 13);
    let words =
        "train --config small.toml --set train.epochs=3 --set train.learning_rate=0.003 --set model.num_classes=2";
    let [on_cpu, on_wgpu] = ["cpu", "wgpu"].map(|device| {
        place.json(&format!("{words} --device {device} --out {device}"));
        Vec::from_iter(place.metrics(device).iter().map(|row| number(&row["loss"]) as f32))
    });
    println!("cpu {on_cpu:?}, wgpu {on_wgpu:?}");
    assert_close(&on_wgpu, &on_cpu, 1e-3, "losses");
    assert_eq!(place.metrics("wgpu")[0]["device"], "wgpu:0");
}
