require("./stage.cjs")("main");
