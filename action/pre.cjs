require("./stage.cjs")("pre");
