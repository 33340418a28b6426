# Published test results, by data set and by the score that they compare with.
mnist:
  nll:
    DEformer (Alcorn and Nguyen 2021), days on a GPU: 80.49
    EoNADE (Uria et al. 2014): 89.17
    PixelRNN (van den Oord et al. 2016), one fixed order: 79.20
  nll_ensemble:
    EoNADE, 128 orders: 85.10
    MADE (Germain et al. 2015), 32 masks: 86.64
cifar10:
  bits_per_dim:
    ARDM (Hoogeboom et al. 2022), with augmentation: 2.69
    MAC (Shih et al. 2022), two weeks on a GPU: 2.81
power:
  nll:
    DEformer (Alcorn and Nguyen 2021): -0.68
    its ARDM variant: -0.62
    NSF (Durkan et al. 2019), one fixed order: -0.66
    TraDE (Fakoor et al. 2020), one fixed order: -0.73
gas:
  nll:
    MAC (Shih et al. 2022): -13.02
    TraDE (Fakoor et al. 2020), one fixed order: -13.27
physionet 0.1:
  mae: {DEformer-CSDI (Alcorn and Nguyen 2021): 0.216, CSDI (Tashiro et al. 2021): 0.217}
  rmse: {CSDI: 0.498}
  crps: {CSDI: 0.238}
physionet 0.5:
  mae: {CSDI (Tashiro et al. 2021): 0.301}
  crps: {CSDI: 0.330}
physionet 0.9:
  mae: {CSDI (Tashiro et al. 2021): 0.481}
  crps: {CSDI: 0.522}
# ID-SPN is Rooshenas and Lowd (2014). Some of the best figures are bounds, or come from ensembles.
nltcs: {nll: {ID-SPN: 6.02, best published (VAE): 5.99}}
msnbc: {nll: {ID-SPN: 6.04, best published (EiNet): 6.03}}
kdd: {nll: {ID-SPN: 2.13, best published (MADE): 2.07}}
plants: {nll: {ID-SPN: 12.54, best published (MADE): 12.32}}
baudio: {nll: {ID-SPN: 39.79, best published (VAE): 38.67}}
jester: {nll: {ID-SPN: 52.86, best published (LearnPSDD bagged): 51.29}}
bnetflix: {nll: {ID-SPN: 56.36, best published (VAE): 54.73}}
accidents: {nll: {ID-SPN: 26.98, best published (WinMine): 26.32}}
tretail: {nll: {ID-SPN: 10.85, best published (LearnPSDD bagged): 10.72}}
pumsb_star: {nll: {ID-SPN: 22.40, best published (WinMine): 21.72}}
dna: {nll: {ID-SPN: 81.21, best published (HCLT): 79.05}}
kosarek: {nll: {ID-SPN: 10.60, best published (LearnPSDD bagged): 10.52}}
msweb: {nll: {ID-SPN: 9.73, best published (MADE): 9.59}}
book: {nll: {ID-SPN: 34.14, best published (VAE): 33.19}}
tmovie: {nll: {ID-SPN: 51.51, best published (VAE): 47.43}}
cwebkb: {nll: {ID-SPN: 151.84, best published (VAE): 146.90}}
cr52: {nll: {ID-SPN: 83.35, best published (VAE): 81.33}}
c20ng: {nll: {ID-SPN: 151.47, best published (VAE): 146.90}}
bbc: {nll: {ID-SPN: 248.93, best published (VAE): 240.94}}
ad: {nll: {ID-SPN: 19.00, best published (MADE): 13.65}}
# The companions. The TCN and LSTM rows are from Bai et al. (2018). Higher is better for accuracy.
pixel-mnist:
  accuracy: {"R-Transformer (Wang et al. 2019), unconfirmed": 0.991, TCN: 0.990, LSTM: 0.872}
nottingham:
  nll: {R-Transformer (Wang et al. 2019): 2.37, its Transformer: 3.34, TCN: 3.07, LSTM: 3.29}
jsb:
  nll: {TCN (Bai et al. 2018): 8.10, LSTM: 8.45}
ptb-char:
  bpc: {R-Transformer (Wang et al. 2019): 1.24, TCN: 1.31}
ptb-word:
  perplexity: {R-Transformer (Wang et al. 2019): 84.38, TCN: 88.68, LSTM: 78.93}
# From Yue et al. (2020). Higher is better for F1.
redd:
  fridge_f1: {BERT4NILM (Yue et al. 2020): 0.756, its CNN: 0.689}
  fridge_mae: {BERT4NILM: 32.35, its CNN: 35.69}
  washer_dryer_f1: {BERT4NILM: 0.559}
  washer_dryer_mae: {BERT4NILM: 34.96, its GRU+: 27.63}
ukdale:
  fridge_f1: {"BERT4NILM (Yue et al. 2020), trained on four whole houses": 0.766}
  fridge_mae: {BERT4NILM: 25.49}
multi30k:
  bleu: {"pytorch-seq2seq's Transformer (Trevett), greedy": 36.52}
