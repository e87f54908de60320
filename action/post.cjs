require("./stage.cjs")("post");
