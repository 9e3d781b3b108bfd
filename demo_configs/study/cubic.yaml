launch: {extends: base.yaml}
degree: 3
