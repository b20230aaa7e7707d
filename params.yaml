# Each chapter's parameters under the default profile, and what `smoke` and `full` change.
# A parameter whose name ends in `datasets` lists data that the chapter reads.
# `seed` is the first of a chapter's seeds. Pilots keep below 100, and published runs start at 1000.

calibration:
  default:
    device: auto
    seed: 1000
    samples: 20
    demo_rows: 2000
    null_rows: 500
    null_repeats: 600
    toy_sizes: [50, 150, 400]  # training rows
    toy_validation: 200
    toy_samples: 12  # of each size
    toy_epochs: 10000  # at most, as on the authors' development branch
    datasets: [yacht, boston, energy, concrete]
    max_rows: null
    folds: 10
    max_epochs: 1000  # as published
  smoke:
    seed: 0
    samples: 2
    demo_rows: 600
    null_repeats: 5
    toy_sizes: [50]
    toy_validation: 20
    toy_samples: 2
    toy_epochs: 2
    datasets: [yacht]
    max_rows: 200
    folds: 2
    max_epochs: 2
  full:
    null_repeats: 10000
    toy_validation: 500
    toy_samples: 100
    datasets: [yacht, boston, energy, concrete, wine_red, kin8nm, power, naval]

quantile:
  default:
    device: auto
    seed: 1000
    samples: 6
    theorem_rows: [100, 1000, 10000, 100000]
    dimension_rows: 1000
    datasets: [yacht, boston, energy, concrete]
    max_rows: null
    folds: 10
    max_epochs: 1000  # as published
    weight_datasets: [yacht, boston]
    sharpness_weights: [0, 0.15, 0.5]
    group_periods: [2, 10]  # the toy problem has the first
    group_rows: 640
    group_samples: 12
  smoke:
    seed: 0
    samples: 2
    theorem_rows: [100, 300]
    dimension_rows: 100
    datasets: [yacht]
    max_rows: 200
    folds: 2
    max_epochs: 1
    weight_datasets: [yacht]
    sharpness_weights: [0, 0.5]
    group_rows: 128
    group_samples: 2
  full:
    samples: 60
    datasets: [yacht, boston, energy, concrete, wine_red, kin8nm, power, naval, protein]
    weight_datasets: [yacht, boston, energy, concrete, wine_red, kin8nm, power, naval, protein]
    group_periods: [2, 1, 3, 5, 10, 30, 100]
    sharpness_weights: [0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5,
                        0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1]
    group_samples: 100

lbc:
  default:
    device: auto
    seed: 1000
    samples: 30
    max_epochs: 1000
    toy_rows: 500
    toy_epochs: 250
    sine_samples: 30
    sine_sizes: [300, 100, 300]  # training, validation, test
    datasets: [power, grid_stability, wine_white, airfoil, insurance, concrete]
    variant_datasets: [power, grid_stability, wine_white, airfoil]
    max_rows: 3000
    folds: 10
    small_datasets: [power, grid_stability, wine_white]
    small_sizes: [50, 100]
    dependence_datasets: [power, insurance]
  smoke:
    seed: 0
    samples: 2
    max_epochs: 2
    toy_rows: 60
    toy_epochs: 3
    sine_samples: 2
    sine_sizes: [60, 30, 50]
    datasets: [insurance, concrete]
    variant_datasets: [concrete]
    max_rows: 200
    folds: 2
    small_datasets: [concrete]
    small_sizes: [50]
  full:
    samples: 40
    sine_samples: 200
    datasets: [protein, power, grid_stability, wine_white, wine_red, airfoil, insurance, concrete,
               energy, boston]
    variant_datasets: [protein, power, grid_stability, wine_white, wine_red, airfoil, energy, boston]
    max_rows: null

hdr:
  default:
    device: auto
    seed: 1000
    samples: 30
    demo_rows: 2000
    dimensions: [2, 8, 32, 128]
    scale_rows: 400
    scale_samples: 10
    datasets: [power, wine_red, concrete, energy]
    mixture_datasets: [wine_red]
    max_rows: 2500
    folds: 10
    max_epochs: 1000
    overfit_epochs: 200
    rollout_datasets: [rf1]
    periods: 12
    rollout_starts: 40
  smoke:
    seed: 0
    samples: 2
    demo_rows: 100
    dimensions: [2, 8]
    scale_rows: 40
    scale_samples: 2
    datasets: [energy]
    mixture_datasets: [energy]
    max_rows: 160
    folds: 2
    max_epochs: 2
    overfit_epochs: 2
    periods: 2
    rollout_starts: 4
  full:
    samples: 100
    scale_samples: 20
    datasets: [scm20d, rf1, sarcos, power, wq, scpf, wine_red, concrete, yaz, energy, jura]
    mixture_datasets: [power, wine_red, concrete, energy]
    max_rows: null
    periods: 30
    rollout_starts: 100

decisions:
  default:
    device: auto
    seed: 1000
    samples: 20
    demo_rows: 5000
    datasets: [protein, power]
    max_rows: 15000
    folds: 10
    max_epochs: 1000
    demand_datasets: [yaz, bakery]
    bakeries: 35
    test_days: null
    order_draws: 60
    searches: 65
    search_steps: 20
  smoke:
    seed: 0
    samples: 2
    demo_rows: 300
    datasets: [power]
    max_rows: 200
    folds: 2
    max_epochs: 2
    bakeries: 2
    test_days: 10
    order_draws: 5
    searches: 2
    search_steps: 2
  full:
    samples: 100
    max_rows: null
    order_draws: 500
    searches: 400
    search_steps: 60

# A model is owner/name@revision on the Hugging Face hub, a folder, or `untrained`.
softmoe:
  default:
    device: auto
    seed: 1000
    text_model: sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    datasets: [mnist, movie_reviews]  # pictures, then texts
    # Pilots had max_rows 50000 for digits and 8000 for reviews, and so held out other rows.
    digits: {max_rows: 70000, calibration_rows: 10000, test_rows: 10000, blocks: 10, batch: 1000, repeats: 2,
      kept: [2, 4, 8], patch: 14, dim: 64, experts: 64, hidden: 512, steps: 1000, widths: [32, 64, 128, 256]}
    rotated: {steps: 2000}  # where they differ from the digits
    unsure_steps: 60
    small: {blocks: 4, patch: 7, dim: 32, experts: 32, hidden: 32, steps: 700}  # a model for each block
    reviews: {max_rows: 25000, calibration_rows: 2000, test_rows: 960, blocks: 6, batch: 32, repeats: 1,
      kept: [16, 32, 64], tokens: 128, steps: 300, router_steps: 50, pruning_steps: 100, shallow_layers: 2}
  smoke:
    seed: 0
    text_model: untrained
    digits: {max_rows: 1000, calibration_rows: 320, test_rows: 40, blocks: 2, batch: 320, repeats: 1,
      kept: [1, 2, 3], patch: 14, dim: 4, experts: 4, hidden: 4, steps: 2, widths: [2, 4]}
    rotated: {steps: 2}
    unsure_steps: 1
    small: {blocks: 2, patch: 14, dim: 4, experts: 4, hidden: 4, steps: 2}
    reviews: {max_rows: 80, calibration_rows: 20, test_rows: 8, blocks: 2, batch: 32, repeats: 1,
      kept: [2, 4, 8], tokens: 16, steps: 4, router_steps: 1, pruning_steps: 3, shallow_layers: 1}
  full:
    digits: {max_rows: 70000, calibration_rows: 10000, test_rows: 10000, blocks: 10, batch: 1000, repeats: 15,
      kept: [2, 4, 8], patch: 14, dim: 128, experts: 128, hidden: 1024, steps: 10000, widths: [32, 64, 128, 256, 512]}
    rotated: {steps: 40000}
    small: {blocks: 10, patch: 7, dim: 64, experts: 64, hidden: 64, steps: 5000}
    reviews: {max_rows: 25000, calibration_rows: 2500, test_rows: 1600, blocks: 10, batch: 128, repeats: 5,
      kept: [32, 64, 128], tokens: 256, steps: 1000, router_steps: 200, pruning_steps: 600, shallow_layers: 2}

scoring:
  default:
    device: auto
    seed: 1000
    samples: 20
    grid_side: 150
    datasets: [protein, grid_stability, wine_white, mnist]
    max_rows: null
    rows: 2000  # at most, for training and for validation
    folds: 12
    decays: [0.00001, 0.0001, 0.001, 0.01, 0.1, 1]
    fit_steps: 100
    utility_steps: 20
    width: 16
    likelihood_datasets: [mnist]
    blocks: 10
    trusted_rows: 200
    search_steps: 100
    hessian_reach: 14  # the largest log odds at which convexity is tested
  smoke:
    seed: 0
    samples: 2
    grid_side: 20
    datasets: [wine_white]
    max_rows: 600
    rows: 100
    folds: 2
    decays: [0.01]
    fit_steps: 2
    utility_steps: 1
    likelihood_datasets: [wine_white]
    blocks: 2
    trusted_rows: 50
    search_steps: 10
    hessian_reach: 4
  full:
    samples: 100
    datasets: [protein, grid_stability, wine_white, wine_red, mnist]
    rows: 10000
    folds: 20
    fit_steps: 1000
    utility_steps: 100
    width: 256

language:
  default:
    device: auto
    seed: 1000
    seeds: 3
    datasets: [movie_reviews, speeches]  # the first has the searches and the map, the last the examples
    documents: 6000
    held_out: 32768  # tokens, for validation and for each seed's test
    size: {vocabulary: 8192, width: 64, layers: 2, steps: 1000, batch: 8, context: 32, rate: 0.01, bfloat16: false}
    sweep: {vocabulary: [1024, 2048], steps: [250, 2500], width: [32, 128]}
    learning_runs: 9
    series_datasets: [bakery, rf1]
    series_seeds: 6
    series_size: {vocabulary: 1024, steps: 400, rate: 0.006}
    model: EleutherAI/pythia-70m@a39f36b100fe8a5377810d56c3f4789b9c53ac42
    tuning_datasets: [translations]
    tuning_seeds: 5
    tuning_size: {steps: 30, rate: 0.00001, spare: 20000}
    tuning_held_out: 4096
    cost_size: [128000, 768, 64]  # vocabulary, width, tokens
  smoke:
    seed: 0
    seeds: 2
    documents: 12
    held_out: 64
    size: {vocabulary: 300, width: 4, layers: 1, steps: 3, batch: 32, context: 8, rate: 0.01, bfloat16: false}
    sweep: {vocabulary: [260, 280], steps: [2, 4], width: [2, 8]}
    learning_runs: 2
    series_datasets: [rf1]
    series_seeds: 2
    series_size: {vocabulary: 64, steps: 3, rate: 0.01}
    model: untrained
    tuning_seeds: 2
    tuning_size: {steps: 2, rate: 0.001, spare: 20}
    tuning_held_out: 64
    cost_size: [500, 8, 8]
  full:
    seeds: 6
    datasets: [movie_reviews, tiny_shakespeare, wikitext2_eval, speeches]
    documents: null
    held_out: 131072
    size: {vocabulary: 8192, width: 256, layers: 4, steps: 500, batch: 32, context: 128, rate: 0.003, bfloat16: true}
    sweep: {vocabulary: [1024, 32768], steps: [125, 1500], width: [64, 768]}
    learning_runs: 30
    series_seeds: 12
    series_size: {vocabulary: 4096, steps: 400, rate: 0.003}
    tuning_seeds: 12
    tuning_size: {steps: 120, rate: 0.00001, spare: 1}
    tuning_held_out: 32768
    cost_size: [128000, 4096, 2048]

alignment:
  default:
    device: auto
    seed: 1000
    seeds: 15
    model: distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa
    classifier: distilbert/distilbert-base-uncased-finetuned-sst-2-english@714eb0fa89d2f80546fda750413ed43d93601a13
    judge: google/flan-t5-small@0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab
    datasets: [movie_reviews]
    worlds: 16
    sentence_worlds: 12
    pairs: 2000
    betas: [0.25, 0.5, 1, 2, 4]
    listed_steps: 200
    sentence_steps: 1000
    sampling: {prompt_tokens: 5, longest: 12, top_k: 50}
    prompts: {supervised: 1200, pool: 800, test: 200, checked: 400}  # the test is for each seed
    tuning: {rank: 2, steps: 60, batch: 64, budget: 1.5}
  smoke:
    seed: 0
    seeds: 2
    model: untrained
    classifier: untrained
    judge: untrained
    worlds: 2
    sentence_worlds: 2
    pairs: 60
    betas: [1, 2]
    listed_steps: 3
    sentence_steps: 3
    sampling: {prompt_tokens: 8, longest: 3, top_k: 8}
    prompts: {supervised: 20, pool: 20, test: 4, checked: 4}
    tuning: {rank: 2, steps: 2, batch: 4, budget: 0.5}
  full:
    seeds: 20
    worlds: 200
    sentence_worlds: 40
    betas: [0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4]
    listed_steps: 1000
    sentence_steps: 5000
    sampling: {prompt_tokens: 8, longest: 24, top_k: 100}
    prompts: {supervised: 6000, pool: 6000, test: 400, checked: 8000}
    tuning: {rank: 16, steps: 2000, batch: 128, budget: 4}
